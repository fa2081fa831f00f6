# Removes Covey. Keys, records and the ledger stay, unless covey_purge is true.
---
- name: Uninstall
  hosts: drones:*carts:gateways:brokers:dashboards
  become: true
  gather_facts: false
  roles:
    - covey
  vars:
    covey_all: [covey-device, covey-dashboard, covey-gateway, covey-broker]
  tasks:
    - name: Stop the services
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        state: stopped
        enabled: false
      loop: "{{ covey_state.units }}"

    - name: Remove the programs and the units
      ansible.builtin.file:
        path: "{{ item }}"
        state: absent
      loop: >-
        {{ covey_state.units | map('regex_replace', '^', '/etc/systemd/system/') | product(['', '.d']) | map('join') | list
           + ['/etc/tmpfiles.d/covey.conf', '/usr/local/bin/covey', '/opt/covey'] }}

    - name: Have systemd forget them
      ansible.builtin.systemd_service:
        daemon_reload: true

    - name: Delete keys, records and users
      when: covey_purge | default(false) | bool
      block:
        - name: Delete the folders
          ansible.builtin.file:
            path: /var/lib/covey
            state: absent

        - name: Delete the users
          ansible.builtin.user:
            name: "{{ item }}"
            state: absent
          loop: "{{ covey_all }}"
