"""Print results as Markdown tables."""


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*columns):
    print_row(*columns)
    print("|" + "---|" * len(columns))
