import jax.numpy as jnp
import numpy as np
import pytest
from plants import attack, saturated

import trimtab as tt
from trimtab.core.xla import on_cpu
from trimtab.proof import device, kernel
from trimtab.proof.optimum import prove_optimum


def test_this_backends_arithmetic_is_as_the_proofs_assume():
    assert set(device.faults()) <= ({device.FUSES} if on_cpu() else set())


@pytest.mark.parametrize(
    ("name", "poor", "fault"),
    [
        ("tanh", lambda x, tanh=jnp.tanh: tanh(x) * (1 + 1e-13), "tanh is not accurate"),
        ("sqrt", lambda x, sqrt=jnp.sqrt: jnp.nextafter(sqrt(x), np.inf), "sqrt is not correctly rounded"),
        ("maximum", lambda a, b: jnp.where(a > b, a, b), "drops NaN"),
    ],
)
def test_a_card_with_poor_arithmetic_proves_nothing(name, poor, fault, monkeypatch):
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    with monkeypatch.context() as patch:
        patch.setattr(jnp, name, poor)
        found = device.faults.__wrapped__()
    monkeypatch.setattr(device, "faults", lambda: found)
    for prove in (lambda: tt.certify(saturated()), lambda: prove_optimum(saturated().problem)):
        with pytest.raises(tt.ProofError, match=f"{fault}.*JAX_PLATFORMS=cpu"):
            prove()


def test_the_search_as_it_is_run_for_a_gpu(monkeypatch):
    for module in "kernel", "tube", "forms", "search", "certify":
        monkeypatch.setattr(f"trimtab.proof.{module}.on_cpu", lambda: False)
    monkeypatch.setattr(kernel, "_GPU_LANES", 7)
    certificate = tt.certify(saturated())
    assert 4.96 < certificate.volume < 5  # the basin is (-1, 4)
    attack(certificate)
