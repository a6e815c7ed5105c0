name: hippylib-mud
channels:
  - conda-forge
dependencies:
  - python=3.14
  - fenics-dolfin=2019.1
  - mpich  # else the solver may choose Open MPI, which refuses to run as root in a container
  - mpi4py
  - petsc4py
  - numpy
  - scipy
  - h5py
  - matplotlib-base
  - tqdm
  - lazy-loader
  - threadpoolctl
  - setuptools
  - pip
  # Tests and checks
  - pytest>=9
  - pytest-xdist
  - hypothesis
  - pandas
  - xarray
  - meshio
  - statsmodels
  - ruff
  - mypy
  - pip:
      - hippylib==3.2.0
      - vtk  # for tests; its makers' wheel needs no display
      - pyarrow  # for tests; conda-forge's build forces an older PETSc
      - -e .  # this checkout, so that its scripts run in the activated environment
