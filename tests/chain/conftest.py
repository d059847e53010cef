import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

from dasklimits.chain.job import Chain
from dasklimits.chain.query import Query, parse_where
from dasklimits.errors import LimitsError


@pytest.fixture(scope="module")
def client(pool):
    with Client(pool.scheduler_address) as client:
        yield client


class Folder:
    """Files made for one test, and the chain run over them on the shared pool."""

    def __init__(self, client, root):
        self.client, self.data, self.out = client, root / "data", root / "out.parquet"
        self.data.mkdir()

    def path(self, name):
        path = self.data / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def parquet(self, name, rows_per_group=None, **columns):
        pq.write_table(pa.table(columns), self.path(name), row_group_size=rows_per_group)
        return self.path(name)

    def text(self, name, content):
        self.path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.path(name)

    def table(self, *sources, by=("k",), value="v", where=None, partitions=None, **options):
        query = Query(tuple(by), value, parse_where(where), **options)
        self.result = Chain(self.client, sources or [self.data], self.out, query, partitions).run()
        return pq.read_table(self.out) if self.out.suffix == ".parquet" else self.out.read_text()

    def rows(self, *sources, **options):
        return [tuple(row.values()) for row in self.table(*sources, **options).to_pylist()]

    def sums(self, *sources, **options):
        return {row[0]: row[2] for row in self.rows(*sources, **options)}

    def refusal(self, *sources, **options):
        self.out.unlink(missing_ok=True)
        with pytest.raises(LimitsError) as caught:
            self.table(*sources, **options)
        assert [path.name for path in self.out.parent.iterdir()] == ["data"]
        return str(caught.value)


@pytest.fixture
def folder(client, tmp_path):
    return Folder(client, tmp_path)
