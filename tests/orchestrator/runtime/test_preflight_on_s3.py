import pytest

from orchestrator.runtime.overrides import environment
from orchestrator.runtime.preflight import check_nodes, check_storage
from orchestrator.runtime.start import connected
from orchestrator.storage.place import Place
from tests.support.cluster import local_cluster
from tests.support.s3 import s3_server
from widin.core.errors import InputError


@pytest.mark.slow
def test_only_the_node_with_a_wrong_key_is_named(tmp_path):
    with s3_server() as s3, local_cluster([(1, 0)]) as cluster, connected(cluster.address, tmp_path / "log"):
        storage = Place.parse(s3.uri())
        check_storage(storage)
        check_nodes(storage, [])
        locked_out = cluster.add_node(env={"AWS_SECRET_ACCESS_KEY": "wrong"})
        with pytest.raises(InputError, match=rf"{locked_out[:8]}\) cannot use the storage") as caught:
            check_nodes(storage, [])
        assert cluster.nodes[0][:8] not in str(caught.value)
        assert storage.files() == {}
        with environment(AWS_SECRET_ACCESS_KEY="wrong"), pytest.raises(InputError, match="cannot be written"):
            check_storage(Place.parse(s3.uri("other")))
