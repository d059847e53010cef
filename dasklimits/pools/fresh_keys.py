"""Keys that no other copy of a script uses. Dask runs equal keys once, whoever submits them.

Both functions change Dask for the rest of the process, which must exist for one run of one script.
"""

import re
import uuid
from collections.abc import Iterable
from functools import wraps
from importlib import import_module
from typing import Any

from dask._task_spec import convert_legacy_graph
from distributed import Client

_SALT = uuid.uuid4().hex
_TOKEN = re.compile(r"[0-9a-f]{32}")


def salt_tokens() -> None:
    """Cover every key that Dask makes up: each holds a token of its inputs."""
    module: Any = import_module("dask.tokenize")
    tokenize = module._tokenize
    module._tokenize = lambda *args, **kwargs: tokenize(_SALT, *args, **kwargs)


def salt_given_keys() -> None:
    """Cover keys that the script spells out: ``key=``, ``dask_key_name=`` and plain graphs."""
    delayed: Any = import_module("dask.delayed")
    client: Any = Client
    call_function, submit, map_, get = delayed.call_function, client.submit, client.map, client.get

    def call_fresh(func: Any, token: Any, args: Any, kwargs: Any, **options: Any) -> Any:
        if "dask_key_name" in kwargs:
            kwargs["dask_key_name"] = _fresh(kwargs["dask_key_name"])
        return call_function(func, token, args, kwargs, **options)

    @wraps(submit)
    def submit_fresh(*args: Any, key: Any = None, **kwargs: Any) -> Any:
        return submit(*args, key=_fresh(key), **kwargs)

    @wraps(map_)
    def map_fresh(*args: Any, key: Any = None, **kwargs: Any) -> Any:
        if isinstance(key, Iterable) and not isinstance(key, str):  # a string is only a prefix
            key = _fresh(list(key))
        return map_(*args, key=key, **kwargs)

    @wraps(get)
    def get_fresh(self: Client, dsk: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(dsk, dict):
            names = {key: _fresh(key) for key in dsk}
            dsk = {
                names[key]: task.substitute(
                    {needed: names[needed] for needed in task.dependencies if needed in names},
                    key=names[key],
                )
                for key, task in convert_legacy_graph(dsk).items()
            }
            keys = _fresh(keys)
        return get(self, dsk, keys, *args, **kwargs)

    delayed.call_function = call_fresh
    client.submit, client.map, client.get = submit_fresh, map_fresh, get_fresh


def _fresh(key: Any) -> Any:
    """A key, or nested lists of keys, with the salt at the end, where it is no part of the step."""
    if isinstance(key, list):
        return [_fresh(item) for item in key]
    if isinstance(key, tuple) and key:
        return (_fresh(key[0]), *key[1:])
    if isinstance(key, str) and not _TOKEN.search(key):
        return f"{key}-{_SALT}"
    return key
