---
covey_fleet: "{{ inventory_dir }}"
covey_python: /usr/bin/python3
covey_wheel: ""
covey_board: other

covey_region: ""
covey_privacy_class: standard
covey_privacy_classes: { strict: 0.5, standard: 1.0, relaxed: 3.0 }
covey_interface: ""
covey_serial_port: ""
covey_baud: 57600
covey_catalogue: ""
covey_secure_sum: false
covey_device_settings: {}
covey_task_files: []

covey_peer_task: ""
covey_peer_settings: {}
covey_parent: ""

covey_broker_address: "{{ ansible_host | default(inventory_hostname) }}"
covey_dashboard_settings: {}
covey_dashboard_user: operator
covey_dashboard_password: ""
covey_limits: {}

covey_benched: false
covey_names: []
covey_replace: []
covey_trial_seconds: 15
covey_patience_seconds: 60

# The system's own Python may be too old for Ansible too.
ansible_python_interpreter: "{{ covey_python }}" # noqa: var-naming[no-role-prefix]
