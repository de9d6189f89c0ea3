"""The colours that the plots and the page share."""

# Okabe and Ito's hues, darkened for text. Each verdict has a marker too, so colour is never the only sign.
COLOURS = {"applies": "#007a59", "uncertain": "#a86a00", "degraded": "#c03a00"}
MARKERS = {"applies": "o", "uncertain": "s", "degraded": "^"}
GREY, BLUE = "#59626e", "#3b6ea5"
