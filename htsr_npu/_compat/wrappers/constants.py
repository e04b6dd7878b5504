"""Constants of earlier releases that the package no longer uses."""

SENTINELS = (-999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -32767, -32768)
POSITIVE_SENTINELS = (999.9, 9999, 9999.9, 99999, 999999, 32767, 65535)
EXCEL_BLOCK_ROWS = 2000
