"""A test for the certified region that fits a microcontroller: the ellipsoid, and as much of the tree as is allowed.

It says yes only if the certificate contains every state that rounds to the given one.
"""

import math
from functools import cached_property
from string import Template

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...core.symbols import build
from ...proof.certificate import Certificate
from ...proof.tree import Tree
from .function import Function
from .precision import UPWARD
from .reading import Reading
from .text import array, defined, entries, every

_BITS = 22  # of a position along a side of the box
_MOST_CORNERS = 6  # sides on which a state may be too close to a cut to tell
_BLOCK = 16  # cuts for each stored count
_NO, _YES, _CUT = range(3)

_TREE = Template("""\
/* The cuts are in breadth-first order. Each has its axis in the low five bits, and says of each half whether it is
 * unproved (0), proved (1) or cut again (2). tt_counts has the halves cut again before every ${block}th cut. */
static int tt_half(uint32_t cut, uint32_t upper) {
    const int both = (tt_cuts[cut] >> 5) + 1;
    return upper ? both % 3 : both / 3;
}

static int tt_in_cell(uint32_t *place) {
    uint32_t cut = 0;
    for (int depth = 0; depth < $depth; ++depth) {
        const int axis = tt_cuts[cut] & 31;
        const uint32_t upper = place[axis] >> $top & 1;
        const int half = tt_half(cut, upper);
        if (half != 2) return half;
        uint32_t next = (uint32_t)tt_counts[cut / $block] + 1 + (upper && tt_half(cut, 0) == 2);
        for (uint32_t before = cut - cut % $block; before < cut; ++before)
            next += (uint32_t)((tt_half(before, 0) == 2) + (tt_half(before, 1) == 2));
        place[axis] <<= 1;
        cut = next;
    }
    return 0;
}

/* Rounding leaves the state in a small box. No cell is narrower, so its corners meet every cell that it does. */
static int tt_in_tree(const tt_real *e) {
    int32_t first[$n], last[$n];
    uint32_t place[$n];
    int doubts = 0;
    for (int i = 0; i < $n; ++i) {
        const int32_t middle = (int32_t)((e[i] - tt_origin[i]) * tt_scale[i]);
        first[i] = middle - tt_margin[i];
        last[i] = middle + tt_margin[i];
        if (!tt_wraps[i] && (first[i] < 0 || last[i] >= $side)) return 0;
        if ((uint32_t)first[i] >> tt_finest[i] == (uint32_t)last[i] >> tt_finest[i]) last[i] = first[i];
        doubts += first[i] != last[i];
    }
    if (doubts > $most) return 0;
    for (int corner = 0; corner < 1 << doubts; ++corner) {
        for (int i = 0, bit = 0; i < $n; ++i)
            place[i] = (uint32_t)(first[i] != last[i] && (corner >> bit++ & 1) ? last[i] : first[i]);
        if (!tt_in_cell(place)) return 0;
    }
    return 1;
}""")


class _Pruning:
    """The subtree of the most volume for its count of cuts. Arrays run over the nodes, a level at a time."""

    def __init__(self, tree: Tree, most_halvings: Ints) -> None:
        self.axes, self.whole = tree.axes, (tree.axes < 0) & (tree.bound_rows >= 0)
        self.levels: list[tuple[Ints, slice]] = []  # a level's cut nodes, and all their halves
        self.usable = np.zeros(len(tree.axes), bool)
        level, halvings = slice(0, 1), np.zeros((1, len(tree.box)), np.int16)
        while len(cut := np.flatnonzero(tree.axes[level] >= 0)):
            nodes, halvings = level.start + cut, halvings[cut]
            halvings[np.arange(len(cut)), tree.axes[nodes]] += 1
            self.usable[nodes] = (halvings <= most_halvings).all(axis=1)
            level, halvings = slice(level.stop, level.stop + 2 * len(cut)), halvings.repeat(2, axis=0)
            self.levels.append((nodes, level))
        for nodes, halves in reversed(self.levels):
            self.whole[nodes] = self.whole[halves].reshape(-1, 2).all(axis=1)
        self.usable &= ~self.whole

    def at(self, price: float) -> Bools:
        """The cuts to keep, if each must pay `price`, as a share of the box."""
        worth, kept = self.whole.astype(float), np.zeros(len(self.whole), bool)
        for depth, (nodes, halves) in reversed(list(enumerate(self.levels))):
            prices = price * 2.0**depth * (1 + nodes / len(worth) / 100)  # which parts ties
            gain = (worth[halves][::2] + worth[halves][1::2]) / 2 - prices
            kept[nodes] = pays = self.usable[nodes] & (gain > 0)
            worth[nodes[pays]] = gain[pays]
        for nodes, halves in self.levels:
            kept[halves] &= kept[nodes].repeat(2)
        return kept

    def within(self, count: int) -> Bools:
        if (kept := self.at(0)).sum() <= count:
            return kept
        cheap, dear = -len(self.levels) - math.log2(len(kept)), 0.0
        for _ in range(18):
            middle = (cheap + dear) / 2
            cheap, dear = (cheap, middle) if self.at(2**middle).sum() <= count else (middle, dear)
        return self.at(2**dear)


class Region:
    """`static int tt_in_region(const tt_real *x)`, whose tree takes at most `budget` bytes."""

    def __init__(self, certificate: Certificate, reading: Reading, budget: int) -> None:
        self.certificate, self.reading, self.precision = certificate, reading, reading.precision
        self.problem, tree = reading.problem, certificate.tree
        self._scale = 2.0**_BITS / np.diff(tree.box)[:, 0]
        # The four roundings of a position move it by under 1.1, and dropping its fraction by under 1.
        margin = np.ceil((reading.error + self.problem.error_doubt) * self._scale) + 3
        self._margin = np.minimum(margin, 2**_BITS).astype(int)
        self._halvings = np.maximum(_BITS - np.frexp(2 * self._margin)[1], 0)
        pruning = _Pruning(tree, self._halvings)
        self._count_bytes = 2 if budget <= 2**16 else 4
        kept = pruning.within(budget // (_BLOCK + self._count_bytes) * _BLOCK)
        kinds = np.where(kept, _CUT, np.where(pruning.whole, _YES, _NO))
        # A tree that is proved whole gets one cut, so that it needs no code of its own.
        halves = [kinds[below].reshape(-1, 2)[kept[nodes]] for nodes, below in pruning.levels if kept[nodes].any()]
        self._halves = [np.full((1, 2), _YES)] if pruning.whole[0] else halves
        self._axes = np.zeros(1, int) if pruning.whole[0] else tree.axes[kept].astype(int)

    @property
    def share(self) -> float:
        """Of the certificate's volume, not counting the skin that rounding takes off the cells."""
        of_box = sum((level == _YES).sum() / 2.0**depth for depth, level in enumerate(self._halves, 1))
        cells = of_box * float(np.diff(self.certificate.tree.box[: self.problem.order]).prod())
        round_part = self.certificate.ellipsoid.volume * self._ellipsoid[2] ** (self.problem.order / 2)
        return min(1.0, float(max(cells, round_part) / self.certificate.volume))

    @cached_property
    def _ellipsoid(self) -> tuple[Function, Floats, float]:
        """V / level, a box round the ellipsoid, and the most that C may compute for a state in it."""
        ellipsoid, order = self.certificate.ellipsoid, self.problem.order
        factor = ellipsoid.factor / math.sqrt(ellipsoid.level)
        tape = build(len(factor), lambda r, e: [r.linear([1] * len(e), [v * v for v in r.layer(factor, e)])])
        function = Function("level", tape, self.precision)
        period, doubt, error = self.problem.period[:order], self.problem.error_doubt[:order], self.reading.error[:order]
        to_seams = np.where(period > 0, period / 2 - 2 * (error + doubt), np.inf)
        widths = np.minimum(np.linalg.norm(np.linalg.inv(factor), axis=1), to_seams)
        sides = np.array([self.precision.below(width) for width in widths])
        reach = (np.abs(sides) + error) * UPWARD
        # `contains` leaves room for its own rounding.
        room = float(np.linalg.norm(np.abs(factor) @ (2.0**-38 * reach + 2 * doubt))) + 2.0**-30
        most = max(1 - room, 0) ** 2 - function.error(np.outer(reach, [-1, 1]), error, boxes=1)[0]
        return function, sides, self.precision.below(most) if most > 0 else 0.0

    def _tree_source(self) -> list[str]:
        halves, tree, literal = np.concatenate(self._halves), self.certificate.tree, self.precision.literal
        counts = np.r_[0, (halves == _CUT).sum(axis=1).cumsum()[:-1]][::_BLOCK]
        wraps = (self.problem.period > 0) & (tree.box == self.problem.box).all(axis=1)
        sizes = {"n": len(tree.box), "depth": len(self._halves), "block": _BLOCK, "most": _MOST_CORNERS}
        return [
            array("uint8_t", "tt_cuts", (halves @ [3, 1] - 1) * 32 + self._axes),
            array(f"uint{8 * self._count_bytes}_t", "tt_counts", counts),
            array("tt_real", "tt_origin", map(literal, tree.box[:, 0])),
            array("tt_real", "tt_scale", map(literal, self._scale)),
            array("int32_t", "tt_margin", self._margin),
            array("uint8_t", "tt_finest", _BITS - self._halvings),
            array("uint8_t", "tt_wraps", wraps.astype(int)),
            _TREE.substitute(sizes, top=_BITS - 1, side=2**_BITS),
        ]

    @property
    def source(self) -> str:
        precision, literal, n = self.precision, self.precision.literal, len(self._scale)
        box = np.where(self.problem.period[:, None] > 0, self.reading.box, self.problem.domain)
        inside = every(precision.within(entries("x", n), box + np.outer(self.reading.slip, [2, -2]), strictly=True))
        parts, lines = [], [f"tt_real e[{n}];", f"if (!({inside} && {self.reading.name}(x, e))) return 0;"]
        function, sides, most = self._ellipsoid
        if most:
            near = " && ".join(f"tt_abs(e[{i}]) <= {literal(side)}" for i, side in enumerate(sides))
            parts.append(function.source)
            lines += ["tt_real level;", "tt_level(e, &level);", f"if ({near} && level <= {literal(most)}) return 1;"]
        parts += self._tree_source() if self._halves else []
        lines.append("return tt_in_tree(e);" if self._halves else "return 0;")
        return "\n\n".join([*parts, defined("static int tt_in_region(const tt_real *x)", lines)])
