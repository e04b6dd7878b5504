"""Sensor series: their type, the simulator, the reader of exports, the plot and a classical detector."""
