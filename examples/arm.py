"""A two-link arm lifts itself to upright with motors too weak to hold it out straight. It needs trimtab[sympy]."""

import numpy as np
import sympy as sp
from sympy.physics import mechanics as me

import trimtab as tt

shoulder, elbow, *torques = me.dynamicsymbols("shoulder elbow shoulder_torque elbow_torque")
m, length, g = sp.symbols("m length g")

# Both angles are 0 with the arm straight up. Each link's mass is at its far end.
ground, base = me.ReferenceFrame("ground"), me.Point("base")
base.set_vel(ground, 0)
upper = ground.orientnew("upper", "Axis", (shoulder, ground.z))
lower = upper.orientnew("lower", "Axis", (elbow, upper.z))
joint = base.locatenew("joint", length * upper.y)
hand = joint.locatenew("hand", length * lower.y)
masses = [me.Particle("motor", joint, m), me.Particle("load", hand, m / 2)]
loads = [(mass.point, -mass.mass * g * ground.y) for mass in masses]
loads += [(upper, (torques[0] - torques[1]) * ground.z), (lower, torques[1] * ground.z)]
method = me.LagrangesMethod(me.Lagrangian(ground, *masses), [shoulder, elbow], loads, frame=ground)
method.form_lagranges_equations()

plant = tt.Plant.from_sympy(method, inputs=torques, constants={m: 1, length: 0.5, g: 9.81}, dt=0.02)
problem = tt.Problem(
    plant,
    Q=[10, 10, 0.5, 0.5],
    R=0.1,
    x_bounds=[(-np.pi, np.pi), (-2.5, 2.5), (-8, 8), (-8, 8)],
    u_bounds=[(-8, 8), (-4, 4)],
    periodic=["shoulder"],
)
