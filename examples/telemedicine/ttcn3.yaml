# The same system, with the paper's test case in TTCN-3. It needs Eclipse Titan.
name: telemedicine
include: insitu.yaml

tests:
  substitute-alarm:
    covers: [alarm, nurse, doctor, hospital]
    steps:
      - ttcn3: { files: [Alarm.ttcn], parameters: { time_unit: 0.1 } }
