"""The command that names the datasets. It reads their source, since importing them would import torch."""

import argparse
import ast
from importlib.resources import files


def run_list(arguments: argparse.Namespace) -> None:
    sources = (path for path in (files("corpuspipes") / "datasets").iterdir() if path.name[0] != "_")
    modules = (ast.parse(path.read_bytes()) for path in sources if path.name.endswith(".py"))
    nodes = (node for module in modules for node in module.body if isinstance(node, ast.FunctionDef))
    for function in sorted((node for node in nodes if node.name[0].isupper()), key=lambda node: node.name.lower()):
        print(f"{function.name:22}{ast.get_docstring(function)}")
