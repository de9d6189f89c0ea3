"""The verdict, the results that carry it, and their text, plots and pages."""
