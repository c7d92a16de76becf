"""For programs that listen on every interface: a network with only loopback."""

import shutil
import subprocess

import pytest

# The private process namespace ends the workers along with their launcher.
_ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
_LOOPBACK = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def isolated(*flags):
    """The start of a command line. It skips the test where there are no namespaces."""
    command = [*_ISOLATED, *flags, *_LOOPBACK]
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("workers listen on every interface: needs `unshare`, `ip` and namespaces")
    return command
