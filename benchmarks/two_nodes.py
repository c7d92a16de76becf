"""A Ray cluster of two nodes on this machine, with a token and without usage statistics.

Ray listens on every interface, so this runs only in a network namespace with just loopback.
"""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from tempfile import TemporaryDirectory


@contextmanager
def two_nodes() -> Iterator[str]:
    """Each has one CPU, and another working folder than this process. Yields the address."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("Run this under `unshare --net`, with only loopback up.")
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Ray then takes loopback as its address.
    os.environ |= {"RAY_worker_niceness": "0"}  # At its usual 15, other work starves the workers.
    from ray.cluster_utils import Cluster

    with TemporaryDirectory(dir="/tmp") as folder:  # The paths of its sockets must be short.
        os.environ["RAY_TMPDIR"], cluster = folder, Cluster()
        try:
            with chdir(folder):
                for _ in range(2):
                    cluster.add_node(num_cpus=1, object_store_memory=10**9, include_dashboard=False)
            yield cluster.address
        finally:
            cluster.shutdown()
