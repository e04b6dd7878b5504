from htsr_npu.cli import main

main()
