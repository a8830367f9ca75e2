"""The registry of methods. To add one, add its entry to METHODS."""

from mcdist.methods.linear import DeltaMethod, PerceptronMethod
from mcdist.methods.method import Method
from mcdist.methods.paper import PaperMethod
from mcdist.methods.samplers.anneal import AnnealMethod
from mcdist.methods.samplers.mcmc import McmcMethod
from mcdist.methods.zoom import ZoomMethod

# The default method is the first that supports the given options and is a default candidate.
METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (McmcMethod, ZoomMethod, PaperMethod, DeltaMethod, PerceptronMethod, AnnealMethod)
}
