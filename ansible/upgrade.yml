# Gives every board the workstation's version of Covey.
---
- name: Install the new release beside the old
  hosts: drones:*carts:gateways:brokers:dashboards
  become: true
  gather_facts: false
  roles:
    - covey
  tasks:
    - name: Check that there is something to upgrade
      ansible.builtin.assert:
        that: covey_state.release | length > 0
        fail_msg: Covey is not installed here; run `covey fleet play site`
        quiet: true

    - name: Install
      ansible.builtin.import_role:
        name: base
      vars:
        base_upgrades: true

    # So that a board that is away or armed is not mistaken for a failed trial.
    - name: Queue the board for the switch
      ansible.builtin.group_by:
        key: covey_staged
      changed_when: false

- name: Switch one board, then a quarter at a time, and stop at the first that is not healthy
  hosts: drones:*carts:gateways:brokers:dashboards:&covey_staged
  become: true
  gather_facts: false
  serial: [1, 25%]
  max_fail_percentage: 0
  tasks:
    - name: Load the settings
      ansible.builtin.import_role:
        name: covey
        tasks_from: settings.yml

    - name: Switch
      ansible.builtin.import_role:
        name: base
        tasks_from: switch.yml

- name: Name the drones that were armed before their turn
  hosts: covey_staged
  gather_facts: false
  tasks:
    - name: Fail where the upgrade was put off
      ansible.builtin.fail:
        msg: "{{ base_switch.postponed }}"
      when: base_switch.postponed is defined
