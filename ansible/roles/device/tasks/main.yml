---
- name: Refuse a drone that was armed meanwhile
  ansible.builtin.include_role:
    name: covey
    tasks_from: inspect.yml

- name: Copy the task files and a cart's catalogue
  ansible.builtin.copy:
    src: "{{ item }}"
    dest: /var/lib/covey/device/
    owner: covey-device
    group: covey-device
    mode: "0644"
  loop: >-
    {{ covey_fleet | covey_device_files(covey_task_files, covey_peer_task, covey_catalogue if covey_has_screen else '') }}

- name: Write device.toml, unless it needs a later Covey than the board has
  ansible.builtin.copy:
    content: "{{ covey_device_toml | covey_settings('device') }}"
    dest: /var/lib/covey/device/device.toml
    owner: covey-device
    group: covey-device
    mode: "0644"
    validate: >-
      /opt/covey/current/bin/python -I -c 'import pathlib, sys;
      from covey_device.settings import DeviceSettings; from covey_models.files import read_toml;
      sys.tracebacklimit = 0; read_toml(pathlib.Path(sys.argv[1]), DeviceSettings)' %s

- name: Run the device
  ansible.builtin.import_role:
    name: member
    tasks_from: start.yml
  vars:
    member_service: device
    member_drop_in: "{{ lookup('ansible.builtin.template', 'rights.conf.j2') }}"
