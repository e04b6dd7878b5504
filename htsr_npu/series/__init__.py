"""Sensor series: the type, the simulator, the file reader and the plot."""
