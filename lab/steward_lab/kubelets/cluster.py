"""A control plane with real machines, whose power follows their instances' states."""

from contextlib import ExitStack, closing
from functools import partial
from typing import Self

from .. import isolation
from ..cloud.instance import Instance, worker_tags
from ..cluster import objects
from ..cluster.attacher import Attacher
from ..cluster.cloud_controller import deleting_dead_nodes
from ..cluster.control_plane import QUICK_BINDING, ControlPlane
from ..processes import wait_for
from ..world import World
from .machine import Machine


class RealCluster(ExitStack):
    """Of what runs in the cluster, only the EBS driver and the cloud controller manager are simulated."""

    def __init__(self, world: World, name: str) -> None:
        super().__init__()
        self.world, self.name = world, name
        self.instances: dict[str, Instance] = {}
        self._machines: dict[str, Machine] = {}

    def __enter__(self) -> Self:
        if not isolation.is_isolated():
            raise RuntimeError("real machines need a network of their own: use `cargo lab kubelets` or `bench`")
        super().__enter__()
        self.plane = self.enter_context(closing(ControlPlane(controllers=True, flags=QUICK_BINDING)))
        self.kube, self.folder = self.plane.kube, self.plane.folder
        self.world.cluster(self.name, self.plane, endpoint=self.plane.url)
        self.attacher = self.enter_context(closing(Attacher(self.kube, self.instances)))
        self.enter_context(deleting_dead_nodes(self.kube, self.instances))
        self.world.ec2.before_each_state.append(self._follow)
        return self

    def launch(self, count: int, is_graceful: bool = False) -> list[Machine]:
        """With EKS's default names. Returns once they take pods."""
        workers = self.world.workers(count, tags=worker_tags(self.name))
        machines = [self.boot(name, instance, is_graceful) for name, instance in workers.items()]
        for machine in machines:
            self.wait_until_open(machine)
        return machines

    def boot(self, name: str, instance: Instance, is_graceful: bool = False) -> Machine:
        machine = Machine(name, instance, self.folder, self.plane.admin_kubeconfig, is_graceful)
        self.callback(machine.cut_power)
        self.instances[name], self._machines[instance.id] = instance, machine
        return machine

    def wait_until_open(self, machine: Machine) -> None:
        wait_for(f"{machine.name} to take pods", partial(self._is_open, machine), seconds=180, every=0.3)

    def _is_open(self, machine: Machine) -> bool:
        machine.child.must_be_alive()
        node = self.kube.get("nodes", machine.name)
        has_driver = self.kube.get("csinodes", machine.name).get("spec", {}).get("drivers")
        return bool(objects.has_condition(node, "Ready") and not node["spec"].get("taints") and has_driver)

    def _follow(self, instance: Instance, state: str) -> None:
        machine = self._machines.get(instance.id)
        if machine and state in ("stopped", "terminated"):
            machine.cut_power()
        elif machine and state == "running":
            machine.boot()
