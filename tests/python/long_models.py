"""Writes models of any number of nodes, far faster than PyTorch could export them."""

import json
import re
import zipfile

from harness import export_file


def repeated(step, x, count, path, dynamic_shapes=None):
    """Saves `step`, a function from one tensor to another like it, applied `count` times."""
    with zipfile.ZipFile(export_file(step, x, dynamic_shapes=dynamic_shapes)) as source:
        entries = {name: source.read(name) for name in source.namelist()}
    (name,) = (name for name in entries if name.endswith("models/model.json"))
    program = json.loads(entries[name])
    graph = program["graph_module"]["graph"]
    first, last = (graph[side][0]["as_tensor"]["name"] for side in ("inputs", "outputs"))
    for node in graph["nodes"]:
        node["metadata"] = {}
    nodes = re.sub(
        r'("as_tensor": \{"name": ")(\w+)',
        lambda match: match[1] + ("@before" if match[2] == first else f"{match[2]}_@i"),
        json.dumps(graph["nodes"])[1:-1],
    )
    steps = (
        nodes.replace("@before", f"{last}_{i - 1}" if i else first).replace("@i", str(i))
        for i in range(count)
    )
    graph["nodes"] = "@nodes"
    graph["outputs"][0]["as_tensor"]["name"] = f"{last}_{count - 1}"
    entries[name] = json.dumps(program).replace('"@nodes"', f"[{', '.join(steps)}]")
    with zipfile.ZipFile(path, "w") as target:
        for name, content in entries.items():
            target.writestr(name, content)
    return path
