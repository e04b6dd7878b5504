# What the layout of a public dataset says about its files. `presets.py` explains the keys.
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
  injected: 180
  # Each kind of fault that has several files is in the test split.
  splits:
    val: [valve1/6.csv, valve1/12.csv, other/8.csv]
    test: [valve1/2.csv, valve1/8.csv, valve1/14.csv, valve2/2.csv, other/2.csv, other/7.csv]

3w:
  # The files of classes 3, 4 and 7 are faulty throughout, so they do not show what came before.
  only: ["[012568]/WELL-*"]
  causes:
    1/*: abrupt_rise_of_water_cut
    2/*: spurious_safety_valve_closure
    5/*: rapid_loss_of_productivity
    6/*: quick_choke_restriction
    8/*: hydrate_in_the_line
  column: class
  # A class's transient is 100 plus its number, and the rows just before one have no class.
  flags_only: true
  channels: [P-TPT, T-TPT, P-MON-CKP, T-JUS-CKP]
  # A valve closes within a minute, and a hydrate takes hours.
  windows: [100, 500, 1000]
  injected: 300
  group: WELL-\d+
  splits:
    train: [WELL-00002_*, WELL-00005_*, WELL-00011_*, WELL-00020_*]
    val: [WELL-00008_*, WELL-00016_*]
    test: [WELL-00004_*, WELL-00006_*, WELL-00009_*, WELL-00010_*, WELL-00012_*, WELL-00013_*, WELL-00017_*, WELL-00021_*]
