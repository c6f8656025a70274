def table_lines(markdown):
    return [line for line in markdown.splitlines() if line.startswith("|")]


def table_rows(markdown):
    """The cells of every table in it, headings included, without the rules under them."""
    lines = [line for line in table_lines(markdown) if line.strip("|-: ")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
