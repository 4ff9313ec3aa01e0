from contextlib import closing

import pytest

from steward_lab.cloud.eks import Eks
from steward_lab.cloud.provisioning import Provisioning
from steward_lab.cluster.control_plane import ControlPlane


@pytest.fixture(scope="module")
def aws():
    """The AWS that Terraform plans against."""
    aws = Provisioning(Eks())
    with closing(aws.server):
        yield aws


@pytest.fixture
def bare_plane(world):
    """A control plane without the objects of `infra/`."""
    return world.enter_context(closing(ControlPlane(login_cache="0s", infra=None)))
