"""A step for kernel_peer.py by auto_LiRPA: CROWN on the law, and then on the motion."""

import torch
from auto_LiRPA import BoundedModule, BoundedTensor
from auto_LiRPA.linear_bound import LinearBound
from auto_LiRPA.perturbations import PerturbationLinear

torch.set_num_threads(1)
torch.set_default_dtype(torch.float64)
torch.set_grad_enabled(False)
BATCH = 2048
METHOD = "forward+backward"  # CROWN, with the ranges of inner values found in one forward pass
OPTIONS = {"sparse_intermediate_bounds": False}
OPERATIONS = {"copy": lambda a: a, "square": lambda a: a**2, "recip": torch.reciprocal}  # else torch's of that name


class Staged(torch.nn.Module):
    def __init__(self, stages):
        super().__init__()
        self.layers = torch.nn.ModuleList()
        self.stages = [(op, [self._terms(*arg) for arg in args]) for op, args in stages]
        self.inputs = self.layers[0].in_features

    def _terms(self, bias, blocks):
        terms = {}
        for k, block in blocks.items():
            layer = torch.nn.Linear(*block.T.shape)
            layer.weight[:], layer.bias[:] = torch.tensor(block), torch.tensor(0 if terms else bias)
            self.layers.append(terms.setdefault(k, layer))
        return terms

    def forward(self, x):
        values = [x]
        for op, args in self.stages:
            terms = [[layer(values[k]) for k, layer in arg.items()] for arg in args]
            values.append((OPERATIONS.get(op) or getattr(torch, op))(*(sum(each[1:], each[0]) for each in terms)))
        return values[-1]


class Zonotope(PerturbationLinear):
    """The library's own class keeps an upper and a lower function, whose errors never cancel."""

    def __init__(self, generators):
        self.generators = generators

    def init(self, x, aux=None, forward=False):
        radius, identity = self.generators.abs().sum(2), torch.diag_embed(torch.ones_like(x))
        return LinearBound(identity, 0 * x, identity, 0 * x, x - radius, x + radius), x, None

    def concretize(self, x, A, sign=-1, aux=None):
        return (A @ x[..., None])[..., 0] + sign * (A @ self.generators).abs().sum(2)


def _image(module, centre, generators):
    """It has the images of the given generators first, and then one for each output's error."""
    source, output, zonotope = module.input_name[0], module.output_name[0], Zonotope(generators)
    x = BoundedTensor(centre, zonotope)
    found = module.compute_bounds((x,), method=METHOD, return_A=True, needed_A_dict={output: {source}})
    lines = found[2][output][source]
    slope, middle = (lines["uA"] + lines["lA"]) / 2, (lines["ubias"] + lines["lbias"]) / 2
    error = zonotope.concretize(centre, lines["uA"] - slope, 1) + lines["ubias"] - middle
    return (slope @ centre[..., None])[..., 0] + middle, torch.cat([slope @ generators, torch.diag_embed(error)], 2)


def stepper(law, motion, substeps):
    law, motion = (BoundedModule(each, torch.zeros(2, each.inputs), OPTIONS) for each in map(Staged, (law, motion)))

    def step(centre, generators):
        state = torch.tensor(centre), torch.tensor(generators)
        u = _image(law, *state)
        for _ in range(substeps):
            count = max(state[1].shape[2], u[1].shape[2])
            both = [torch.nn.functional.pad(part, (0, count - part.shape[2])) for part in (state[1], u[1])]
            state = _image(motion, torch.cat([state[0], u[0]], 1), torch.cat(both, 1))
        return [part.numpy() for part in state]

    return step
