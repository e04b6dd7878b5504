# A motor-driven centrifugal pump, one step a second.
# load_gain: the change in a channel for a change of load by 100%. lag: steps that the channel takes to follow.
sensors:
  vibration_pump: {unit: mm/s, base: 2.4, noise: 0.08, load_gain: 1.5}
  vibration_motor: {unit: mm/s, base: 1.8, noise: 0.06, load_gain: 1.0}
  motor_current: {unit: A, base: 42, noise: 0.35, load_gain: 25}
  pressure: {unit: bar, base: 5.2, noise: 0.04, load_gain: 2.5, lag: 3}
  motor_temp: {unit: °C, base: 64, noise: 0.3, load_gain: 20, lag: 60}
  fluid_temp: {unit: °C, base: 31, noise: 0.15, load_gain: 4, lag: 90}
  motor_voltage: {unit: V, base: 400, noise: 1.2, load_gain: -10}
  flow_rate: {unit: m³/h, base: 120, noise: 0.9, load_gain: 70, lag: 3}

# No two faults have the same set of effects. A lasting fault runs to the end of the series.
faults:
  cavitation:
    effects:
      vibration_pump: {trend: spiking, size: 22}
      pressure: {trend: oscillating, size: 10}
      flow_rate: {trend: falling, size: 10}
    urgency: {mild: monitor, moderate: schedule, severe: stop}
    action: raise the suction head
  bearing_wear:
    lasting: true
    effects:
      vibration_motor: {trend: rising, size: 16}
      motor_temp: {trend: rising, size: 10}
    urgency: {mild: monitor, moderate: schedule, severe: stop}
    action: replace the bearing
  seal_leak:
    lasting: true
    effects:
      pressure: {trend: falling, size: 15}
      flow_rate: {trend: falling, size: 11}
    urgency: {mild: monitor, moderate: schedule, severe: stop}
    action: replace the seal
  pipe_blockage:
    effects:
      pressure: {trend: rising, size: 15}
      flow_rate: {trend: falling, size: 16}
    urgency: {mild: monitor, moderate: schedule, severe: stop}
    action: clear the discharge line
  impeller_damage:
    lasting: true
    effects:
      vibration_pump: {trend: rising, size: 16}
      pressure: {trend: falling, size: 11}
      flow_rate: {trend: falling, size: 11}
    urgency: {mild: schedule, moderate: schedule, severe: stop}
    action: inspect the impeller
  motor_overload:
    effects:
      motor_current: {trend: rising, size: 17}
      motor_temp: {trend: rising, size: 15}
    urgency: {mild: monitor, moderate: schedule, severe: stop}
    action: reduce the load
  dry_run:
    effects:
      motor_current: {trend: falling, size: 25}
      pressure: {trend: falling, size: 50}
      fluid_temp: {trend: rising, size: 16}
      flow_rate: {trend: falling, size: 55}
    urgency: {mild: stop, moderate: stop, severe: stop}
    action: restore the supply and prime the pump
  coupling_misalignment:
    effects:
      vibration_pump: {trend: rising, size: 14}
      vibration_motor: {trend: rising, size: 14}
    urgency: {mild: monitor, moderate: schedule, severe: schedule}
    action: realign the coupling
  flow_oscillation:
    effects:
      pressure: {trend: oscillating, size: 10}
      flow_rate: {trend: oscillating, size: 14}
    urgency: {mild: monitor, moderate: monitor, severe: schedule}
    action: retune the control valve
  voltage_sag:
    effects:
      motor_current: {trend: rising, size: 10}
      motor_voltage: {trend: falling, size: 18}
    urgency: {mild: monitor, moderate: monitor, severe: schedule}
    action: check the power supply
