"""Takes a shell line apart into the commands that it runs."""

PLAIN = {"program", "list", "pipeline", "command", "command_name", "word", "number"}


def commands(line: str) -> tuple[list[list[str]], bool]:
    """Each command's words, and whether the line is no more than those commands."""
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    nodes = [Parser(Language(tree_sitter_bash.language())).parse(line.encode()).root_node]
    found, plain = [], True
    for node in nodes:
        nodes += node.named_children
        plain = plain and node.type in PLAIN
        if node.type == "command":
            found.append([(word.text or b"").decode() for word in node.named_children])
    return found, plain
