"""Machines with a real kubelet, containerd and containers. They need the namespaces of `isolation`, and no root."""
