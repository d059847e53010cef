const drawn = Promise.all(
  [...document.querySelectorAll(".plot")].map((plot) =>
    Bokeh.embed.embed_item(JSON.parse(plot.firstElementChild.textContent), plot.id),
  ),
);

// A state maps the names of Bokeh models to their properties.
async function fill(state) {
  await drawn;
  for (const [name, properties] of Object.entries(state)) {
    for (const figures of Bokeh.documents) figures.get_model_by_name(name)?.setv(properties);
  }
}
