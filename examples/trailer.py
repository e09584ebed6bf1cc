"""A car reverses a trailer onto a straight line without jack-knifing. It needs trimtab[casadi]."""

import casadi as ca

import trimtab as tt

SPEED, WHEELBASE, DRAWBAR = -1.0, 2.7, 4.0

x, steering = ca.SX.sym("x", 3), ca.SX.sym("steering")
offset, heading, hitch = ca.vertsplit(x)  # the trailer's, from the line; the hitch is the car's angle to the trailer
turning = SPEED * ca.sin(hitch) / DRAWBAR
rates = ca.vertcat(SPEED * ca.cos(hitch) * ca.sin(heading), turning, SPEED * ca.tan(steering) / WHEELBASE - turning)

plant = tt.Plant.continuous(
    ca.Function("trailer", [x, steering], [rates]), dt=0.25, states=["offset", "heading", "hitch"], inputs=["steering"]
)
problem = tt.Problem(plant, Q=[0.2, 1, 1], R=1, x_bounds=[(-6, 6), (-1.2, 1.2), (-0.8, 0.8)], u_bounds=(-0.6, 0.6))
