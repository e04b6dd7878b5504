# Normal and faulty series get the same questions, so a question never gives its answer away.
en:
  questions:
    L1:
      - What do the channels show?
      - Describe how the signals behave.
      - Is the machine running normally?
      - Which channels, if any, depart from normal, and how?
    L2:
      - If there is a fault, when?
      - Which steps, if any, are abnormal?
      - Locate any fault in time.
      - Did anything go wrong, and from when to when?
    L3:
      - If there is a fault, when and why?
      - Diagnose any abnormal stretch.
      - What went wrong, if anything?
      - Find any fault, its cause and the channels it affects.
    L4:
      - What should the operator do?
      - Is any action needed, and how soon?
      - Give maintenance advice.
      - Assess the machine's condition and say what to do next.
  comma: ", "
  space: " "
  sentence: "{text}."
  normal: the readings show normal running
  abnormal: part of the series is abnormal
  stretch: steps {start} to {end} are abnormal
  evidence: "{stretch}: {movements}"
  then: ", then "
  rising: "{channel} rises to {high}"
  falling: "{channel} falls to {low}"
  oscillating: "{channel} swings between {low} and {high}"
  spiking: "{channel} spikes to {high}"
  steady: "{channel} lies between {low} and {high}"
  measured: "Measured: {citations}."
  cause: this points to {cause}
  shutdown: steps {start} to {end} are a planned stop
  load_change: the load changes at step {start}
  urgency:
    none: no action is needed
    monitor: keep watching
    schedule: schedule maintenance
    stop: stop the machine
  action: "{urgency} (remedy: {actions})"
zh:
  questions:
    L1:
      - 各通道呈现什么特征？
      - 请描述各信号的变化情况。
      - 设备运行是否正常？
      - 是否有通道偏离正常状态？如何偏离？
    L2:
      - 如果存在故障，它发生在何时？
      - 是否有异常的时间步？请指出。
      - 请判断有无故障，并定位其时间区间。
      - 运行中是否出现问题？起止时间是什么？
    L3:
      - 如果存在故障，它发生在何时，原因是什么？
      - 请诊断可能存在的异常区间。
      - 设备是否出了问题？是什么问题？
      - 请判断有无故障，并指出其原因和受影响的通道。
    L4:
      - 运行人员应当怎么做？
      - 是否需要处理？紧急程度如何？
      - 请给出维护建议。
      - 请评估设备状态，并说明下一步措施。
  comma: ，
  space: ""
  sentence: "{text}。"
  normal: 各通道读数表明运行正常
  abnormal: 部分时段存在异常
  stretch: 第{start}至{end}步异常
  evidence: "{stretch}：{movements}"
  then: ，随后
  rising: "{channel}升至{high}"
  falling: "{channel}降至{low}"
  oscillating: "{channel}在{low}与{high}之间振荡"
  spiking: "{channel}出现尖峰，最高{high}"
  steady: "{channel}介于{low}与{high}之间"
  measured: "实测：{citations}。"
  cause: 这表明原因是{cause}
  shutdown: 第{start}至{end}步为计划停机
  load_change: 负荷在第{start}步发生变化
  urgency:
    none: 无需处理
    monitor: 继续观察
    schedule: 安排检修
    stop: 立即停机
  action: "{urgency}（措施：{actions}）"
