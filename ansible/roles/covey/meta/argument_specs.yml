---
argument_specs:
  main:
    short_description: Holds the settings, and refuses a board that is unsupported or armed
    options:
      covey_python:
        type: str
        description: Python 3.10 to 3.13 on the board
      covey_wheel:
        type: str
        description: A wheel of Covey to install, in place of the workstation's own
      covey_board:
        type: str
        description: What to flash
        choices:
          - raspberry-pi
          - jetson
          - other
      covey_region:
        type: str
        description: A device's home gateway
      covey_privacy_class:
        type: str
        description: A key of covey_privacy_classes
      covey_privacy_classes:
        type: dict
        description: The total ε of each class
      covey_interface:
        type: str
        description: The interface whose traffic a device watches
      covey_serial_port:
        type: str
        description: The serial port of a drone's autopilot or a cart's scanner
      covey_baud:
        type: int
        description: That port's speed
      covey_catalogue:
        type: str
        description: A cart's catalogue, which also turns its screen on
      covey_secure_sum:
        type: bool
        description: Whether a device may share its noise with others
      covey_device_settings:
        type: dict
        description: Merged into device.toml
      covey_task_files:
        type: list
        description: Sensors' task files, to be put beside device.toml
        elements: path
      covey_peer_task:
        type: str
        description: What a device learns from its peers, as a file or a built-in name
      covey_peer_settings:
        type: dict
        description: The other keys of [peers] in device.toml
      covey_parent:
        type: str
        description: The host whose broker a device dials first
      covey_broker_address:
        type: str
        description: HOST or HOST:PORT of a broker other than the hub
      covey_limits:
        type: dict
        description: Settings of systemd by service, such as MemoryMax
      covey_benched:
        type: bool
        description: States that a drone with no heartbeat cannot fly
      covey_trial_seconds:
        type: int
        description: How long a new release must stay healthy
      covey_patience_seconds:
        type: int
        description: How long a service may take to come online
