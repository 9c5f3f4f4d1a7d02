"""A run as one page of HTML, which needs no script, server or network."""
