"""One pump holds the level in the lower of two tanks, and neither may spill. It needs trimtab[control]."""

import control as ct
import numpy as np

import trimtab as tt


def tank(name, inflow, outflow, litres_a_metre, outlet):
    def drain(t, level, u, params):
        """Torricelli's law, in metres and litres a second."""
        return outlet * np.sqrt(level)

    def fill(t, level, u, params):
        return (u - drain(t, level, u, params)) / litres_a_metre

    return ct.nlsys(fill, drain, name=name, states="level", inputs=inflow, outputs=outflow)


upper = tank("upper", "pump", "between", litres_a_metre=20, outlet=0.5)
lower = tank("lower", "between", "outflow", litres_a_metre=30, outlet=0.4)
system = ct.interconnect([upper, lower], inputs="pump", outputs="outflow")

plant = tt.Plant.from_control(system, dt=5)
problem = tt.Problem(plant, Q=[0.1, 10], R=1, x_bounds=[(0.05, 1), (0.05, 1.2)], u_bounds=(0, 0.8), goal=[0.64, 1])

if __name__ == "__main__":
    law = tt.solve(problem, critic=tt.Grid(51))
    loop = ct.interconnect([problem.plant.to_control(), law.to_control()], outlist="lower_level")
    response = ct.input_output_response(loop, np.arange(0, 301, 5), initial_state=[0.1, 0.1])
    print("The lower level each minute:", response.outputs.ravel()[::12].round(3))
