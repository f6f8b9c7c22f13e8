"""Interactive line charts, for the viewer and for reports. uPlot draws them in the browser."""

from envhub.integrations.charts.chart import Chart, Series
from envhub.integrations.charts.pages import render_page

__all__ = ["Chart", "Series", "render_page"]
