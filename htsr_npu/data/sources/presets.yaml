# What the folder layout of a public dataset says about its files: the values of --cause and --normal.
skab:
  causes:
    valve1/*: inlet_valve_closed
    valve2/*: outlet_valve_closed
    other/[1-4].csv: leak_or_added_fluid
    other/[5-9].csv: rotor_imbalance
    other/1[01].csv: more_water
    other/1[23].csv: cavitation
    other/14.csv: hot_water
  normal:
    - anomaly-free.csv
