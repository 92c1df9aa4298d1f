"""The actor and the critic, as one Flax module."""

from acjax.networks.outputs import Outputs
from acjax.networks.parts import CNN, MLP, NETWORKS, Custom, parameter_names, usual_network

__all__ = ["CNN", "MLP", "NETWORKS", "Custom", "Outputs", "parameter_names", "usual_network"]
