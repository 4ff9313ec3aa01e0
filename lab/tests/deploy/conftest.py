from contextlib import closing

import pytest

from steward_lab.cloud.eks import Eks
from steward_lab.cloud.provisioning import Provisioning


@pytest.fixture(scope="module")
def aws():
    """The AWS that Terraform plans against."""
    aws = Provisioning(Eks())
    with closing(aws.server):
        yield aws
