"""From frames to checked columns, labels and the rows that are used."""
