"""Says how a chain makes its records: a line for each file and each stage, in the names that users write.

Saved folders keep these lines. They leave out every option that has its default, so that a new option changes none.
"""

from collections.abc import Callable, Sequence

from corpuspipes._ops.base import Node
from corpuspipes._ops.sources import Read
from corpuspipes._ops.spelling import Spelled, Speller
from corpuspipes._storage.files import File


def steps_of(tree: Node, files_of: Callable[[Read], Sequence[File]]) -> tuple[list[str], Speller]:
    """The lines, and the speller, which knows the code in the chain that they cannot describe."""
    speller, lines, names = Speller(), list[str](), dict[Node, Spelled]()
    for node in tree.as_written():
        inputs, options = [names[each] for each in node.op.written_inputs(node)], dict(node.op.recipe())
        # A dataset has no inputs that the user wrote, and stands for the sources inside it.
        for op in [node.op] if inputs else [each.op for each in node.walk() if not each.inputs]:
            speller.unknown += [op.unseen_code] if op.unseen_code else []
            if isinstance(op, Read):
                lines += speller.file_lines(files := files_of(op), op.name_of)
                options["files"] = options.get("files", 0) + len(files)
            elif op is not node.op:
                options |= op.recipe()
        names[node] = Spelled(f"#{len(names) + 1}")
        lines.append(f"{names[node]} = {speller.call(node.op.name, inputs, options)}")
    return lines, speller
