"""One module for each family. `drawing.draws` registers a function that draws a case."""
