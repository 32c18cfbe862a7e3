"""What pyproject.toml cannot say: the notebooks and grids are installed inside the package, from where they lie."""

from setuptools import find_namespace_packages, setup

SHIPPED = {"medbench.notebooks": "notebooks", "medbench.params": "params"}

setup(
    packages=[*find_namespace_packages(include=["medbench", "medbench.*"]), *SHIPPED],
    package_dir={"medbench": "medbench", **SHIPPED},
    include_package_data=False,
)
