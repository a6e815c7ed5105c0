"""A PDE's state and its Jacobian on blocks, for each kind of problem."""
