"""The one posterior behind every figure: the drift, its update by labels and by time, and draws from it."""
