"""Drop a remainder term, a rounding term or a limit check from the prover, and an ordinary test must fail."""

import inspect
from functools import cache, cached_property
from types import FunctionType

import jax
import pytest
from proof import test_corners, test_enclosures, test_kernel, test_layers, test_ledger, test_tube

from trimtab.model import controller, extension, flat
from trimtab.proof import (
    atlas,
    balls,
    cells,
    certificate,
    ellipsoid,
    forms,
    goal,
    kernel,
    ladder,
    ledger,
    ranges,
    rules,
    settling,
    sublevel,
    tube,
)

# A check is an ordinary test, followed by its arguments if it has any.
BOX = test_enclosures.test_encloses_a_box
CLIP = test_enclosures.test_clip_encloses_a_box_across_a_limit
HULL = test_enclosures.test_hull_holds_two_points
OUTWARD = test_enclosures.test_ends_and_radius_round_outward
ANGLE = test_enclosures.test_a_sines_own_error_covers_the_rounding_of_a_large_angle
EXTENT = test_tube.test_a_regions_extent_holds_it
CEILING = test_tube.test_the_ceiling_is_above_the_forms_throughout_the_region
NEXT = test_tube.test_the_next_region_holds_the_old_errors_and_the_new
STEP = test_tube.test_a_step_holds_the_next_state_and_the_prices
ELLIPSOID = test_kernel.test_an_ellipsoids_bound_allows_for_cancellation_and_doubt
ATLAS = test_kernel.test_the_atlas_keeps_its_gap_its_edges_and_a_price_that_single_precision_rounds_down
GOAL = test_kernel.test_the_first_ellipsoid_stops_at_the_nearer_limit
GOAL_COST = test_kernel.test_the_first_ellipsoid_must_pay_for_the_cost
LANDS = test_kernel.test_a_cell_lands_only_within_the_limits_and_the_level
BUDGET = test_kernel.test_a_cell_lands_only_within_its_budget
LEAST = test_kernel.test_a_cell_lands_only_after_its_least_steps
SEAMS = test_kernel.test_a_cell_across_one_seam_or_two_pays_for_the_far_side
SETTLES = test_kernel.test_the_settling_box_must_hold_a_run_from_deep_within_the_ellipsoid
LEDGER = test_ledger.test_a_stored_bound_is_nowhere_below_the_proved_one_in_exact_arithmetic
DISTURBED = test_corners.test_a_disturbed_step_is_one_that_the_flat_uncertainty_allows
ENCODERS = test_corners.test_x_alone_is_refused_where_noise_may_put_two_encoders_on_different_turns
VOLUME = test_corners.test_the_volume_is_no_more_than_contains_accepts
TRAVEL = test_corners.test_a_changed_travel_neither_widens_the_limits_nor_narrows_the_domain
TRIM = test_corners.test_the_law_gives_the_trim_at_the_goal_however_wide_the_input_limits
TURN = test_corners.test_a_constraint_is_kept_by_a_state_across_the_seam_from_its_estimate
TILES = test_corners.test_the_first_layer_bounds_the_cost_at_the_ends_of_a_range
GOAL_CONSTRAINT = test_corners.test_the_first_layer_keeps_a_constraint
GOAL_RATE = test_corners.test_the_first_layer_stops_where_a_rate_limit_loses_the_state
DRIFT = test_corners.test_the_box_holds_the_offset_that_a_drift_leaves
SUBLEVEL = test_layers.test_the_sublevel_set_stays_below_a_trap_and_asks_each_cell_to_fall_and_to_pay
LADDER = test_layers.test_the_ladder_stops_below_a_trap_and_each_rung_covers_its_dearest_state
WIDENED = test_layers.test_a_box_is_widened_by_the_doubt_and_priced_for_any_error_within_that

# Each row is a module, its text, the replacement, and the check.
REMAINDERS = {
    "cubic term": (rules, "_CUBIC * third", "0 * third", BOX, "sin", 0.5),
    "product": (rules, "radii[0] * radii[1]", "0.0", BOX, "mul", 0.5),
    "square": (rules, "(2 * centres[0],), bulge", "(2 * centres[0],), 0.0", BOX, "square", 0.5),
    "kink": (rules, "bulge + ROUNDING * radii[0]", "ROUNDING * radii[0]", BOX, "abs", 0.5),
    "tanh's peak": (rules, "(low < turn) & (turn < high)", "False", BOX, "tanh", 0.5),
    "tanh's trough": (rules, "(low < -turn) & (-turn < high)", "False", BOX, "tanh", 0.5),
    "clip's floor": (rules, "jnp.clip(floor, low, high)", "low", CLIP),
    "clip's ceiling": (rules, "jnp.clip(ceiling, low, high)", "low", CLIP),
    "blur in a form": (tube, "axis=1), blurred)", "axis=1), 0 * blurred)", CEILING),
    "carried blur": (tube, "carried * of_carried + ", "", NEXT),
    "weight of the old errors": (tube, "carried * of_carried", "carried", NEXT),
    "weight of the input's error": (tube, "by_input * of_inputs", "by_input", NEXT),
    "weight of the new errors": (tube, "error * error * of_errors", "error * error", NEXT),
    "input's error": (tube, "u.error + loop.actuator", "0 * u.error + loop.actuator", STEP, "none"),
    "actuator": (tube, "u.error + loop.actuator", "u.error", STEP, "actuator"),
    "measurement": (tube, "reading.error + loop.measurement", "reading.error", STEP, "measurement"),
    "per_step": (tube, "after.error + loop.per_step", "after.error", STEP, "per_step"),
    "cell's padding": (kernel, "n * cell.padding**2", "0 * cell.padding", LANDS, 1),
}
# The kernel's own terms in `bound` and `spent` have no row. Over a short run, `ceiling` and `along` cover them.
ROUNDINGS = {
    "ends": (rules, "radius + ROUNDING * (jnp.abs(centre) + radius)", "radius", OUTWARD),
    "sine's angle": (rules, "ROUNDING * (jnp.abs(centre) + reach)", "0", ANGLE),
    "radius": (forms, "forms.error + ROUNDING * size", "forms.error", OUTWARD),
    "along": (forms, "line.error + ROUNDING * size", "line.error", BOX, "mul", 0.0),
    "hull": (forms, " + ROUNDING * (a.size + b.size)", "", HULL),
    "region's extent": (tube, " * (1 + 2 * ROUNDING)", "", EXTENT),
    "region's blur": (tube, " + diagonal(ROUNDING * squares)", "", CEILING),
    "ceiling": (tube, " + ROUNDING * forms.size", "", CEILING),
    "next state": (tube, " + ROUNDING * after.size", "", NEXT),
    "carrying the blur": (tube, " + diagonal(ROUNDING * terms * terms)", "", NEXT),
    # The factor 1 + _SLOP has no row, since this term covers it.
    "ellipsoid's slop": (ellipsoid, "_SLOP * np.abs(e) + doubt", "doubt", ELLIPSOID),
    "ellipsoid's doubt": (ellipsoid, "_SLOP * np.abs(e) + doubt", "_SLOP * np.abs(e)", ELLIPSOID),
    "ledger's constant": (ledger, " + rounding(bounds, sloped, boxes)", "", LEDGER),
    "ledger's float32": (ledger, "slopes.astype(float),", "bounds[:, 1:],", LEDGER),
    "atlas's float32": (atlas, " * (1 + 2.0**-20)", "", ATLAS),
}
LIMITS = {
    "lower state limit": (kernel, "(low >= floor) & ", "", LANDS, 1),
    "upper state limit": (kernel, " & (high <= ceiling)", "", LANDS, -1),
    "safe": (kernel, "landed = lanes.safe & ", "landed = ", LANDS, 1),
    "level": (kernel, " & (highest <= asked.level)", "", LANDS, 1),
    "budget": (kernel, " & affordable", "", BUDGET),
    "least steps": (kernel, " & (lanes.steps >= steps[0])", "", LEAST),
    "seams": (kernel, "(lanes.side - seams) & seams", "0 * seams", SEAMS, 0.2),
    "narrow": (kernel, "< loop.period / 4", "< jnp.inf", SEAMS, 3.3),
    "atlas's gaps": (atlas, " & (gaps == 0)", "", ATLAS),
    "atlas's edges": (atlas, "(first >= 0) & (last < side)", "first <= last", ATLAS),
    "lower input limit at the goal": (goal, "v.span > low and ", "", GOAL, "u_bounds", -1),
    "upper input limit at the goal": (goal, " and v.span < high", "", GOAL, "u_bounds", 1),
    "state limit at the goal": (goal, "np.minimum(-box[:, 0], box[:, 1])", "box[:, 1]", GOAL, "x_bounds", -1),
    "cost at the goal": (goal, " - cost.curvature * ellipsoid.share", "", GOAL_COST),
    "settles_in": (settling, ", state_limits=limits", "", SETTLES, 1.1, False),
    "settling takes a step": (settling, "least_steps=1", "least_steps=0", SETTLES, 1.1, False),
}
EXTENSIONS = {
    "first estimate": (flat, "+= extension.first_noise[0]", "+= 0", DISTURBED, (0,), "measurement"),
    "first estimate's error": (flat, " + extension.first_noise[0]", "", DISTURBED, (0,), "measurement"),
    "first reading's seam": (extension, "to_seam <= noise + ", "to_seam <= ", ENCODERS),
    "pending slip": (flat, " + problem.disturbances[2]", "", DISTURBED, None, "actuator"),
    "reading a pending input": (flat, "np.tile(slip, extension.slots)", "0", DISTURBED, None, "actuator"),
    "integral's noise": (flat, "noise[sensed] * ", "0 * ", DISTURBED, None, "measurement"),
    "observer's noise": (flat, "goal, noise, slip", "goal, 0 * noise, slip", DISTURBED, (0,), "measurement"),
    "observer's slip": (flat, "goal, noise, slip", "goal, noise, 0 * slip", DISTURBED, (0,), "actuator"),
    "push on the estimate's error": (flat, " + pushes)", ")", DISTURBED, (0,), "per_step"),
    "travel": (flat, "np.where(extension.moves[:, None], ", "np.where([[True]], ", TRAVEL),
    "travel's sign": (flat, "[-np.inf, 0], [0, np.inf]", "-np.inf, np.inf", TRAVEL),
    "state's own turn": (flat, "problem.periodic if self.observed else ()", "()", TURN, 1),
    "law at the goal": (controller, "<= at.centre.rad() ", "", TRIM),
    "volume's doubt": (certificate, " * kept", "", VOLUME),
    "tile's ratio": (ranges, " / tile.ratio", "", TILES),
    "drift over the margin": (ranges, " / (margin or np.nan)", "", DRIFT),
    "constraint at the goal": (goal, "problem.guarded_cost", "problem.cost", GOAL_CONSTRAINT),
    "limiter at the goal": (goal, "if problem.limiter:", "if False:", GOAL_RATE),
}
LAYERS = {
    "V falls": (sublevel, "_FALL * floor", "floor", SUBLEVEL),
    "V's tangent": (sublevel, "budget_slope=slope", "budget_slope=0 * slope", SUBLEVEL),
    "failed cells": (sublevel, "halved(tried[failed])", "halved(tried[:0])", SUBLEVEL),
    "open cells": (sublevel, "float(lowest.min(initial=cap))", "cap", SUBLEVEL),
    "least V in a box": (balls, "np.maximum(boxes[..., 0], -boxes[..., 1])", "np.abs(boxes.mean(axis=2))", SUBLEVEL),
    "unfinished rung": (ladder, "if done:", "if not costs[1:]:", LADDER),
    "rung's slopes": (ladder, "bounds + reach + ", "bounds + ", LADDER),
    "failed boxes": (balls, "yield not len(boxes)", "yield True", LADDER),
    "box's rounding": (cells, "ROUNDING * (np.abs(centre) + half) + doubt", "0 * half + doubt", WIDENED),
    "box's doubt": (cells, "doubt=error_doubt", "doubt=0", WIDENED),
    "doubt in the price": (cells, " + 2 * (np.abs(slope) * doubt).sum(axis=1)", "", WIDENED),
}
KINDS = {"remainder": REMAINDERS, "rounding": ROUNDINGS, "limit": LIMITS, "extension": EXTENSIONS, "layer": LAYERS}
MUTANTS = {f"{kind}: {name}": row for kind, rows in KINDS.items() for name, row in rows.items()}


def functions(namespace, module):
    """The module's functions, with those in its classes and in its tables."""
    for name, value in namespace.items():
        if isinstance(value, type) and value.__module__ == module.__name__:
            yield from functions(vars(value), module)
        elif isinstance(value, dict) and name.isupper():
            yield from functions(value, module)
        elif isinstance(value, property | cached_property):
            yield from functions({name: value.fget if isinstance(value, property) else value.func}, module)
        elif isinstance(value, FunctionType | staticmethod):
            function = inspect.unwrap(value)
            if function.__code__.co_filename == module.__file__:
                yield function


def mutate(monkeypatch, module, text, replacement):
    """Swaps the code within each function, which also reaches the modules that imported it by name."""
    source, mutant = inspect.getsource(module), {"__name__": module.__name__, "__package__": module.__package__}
    assert source.count(text) == 1
    exec(compile(source.replace(text, replacement), module.__file__, "exec"), mutant)
    for old, new in zip(functions(vars(module), module), functions(mutant, module), strict=True):
        monkeypatch.setattr(old, "__code__", new.__code__)


@cache
def passes_unchanged(test, *args):
    test(*args)


@pytest.mark.parametrize("name", MUTANTS)
def test_the_mutant_is_caught(name, monkeypatch):
    module, text, replacement, test, *args = MUTANTS[name]
    with jax.disable_jit():  # so that no trace hides the mutant, or keeps it for a later test
        passes_unchanged(test, *args)
        mutate(monkeypatch, module, text, replacement)
        with pytest.raises(AssertionError):
            test(*args)
