# Puts a new board in a lost gateway's place, with new keys and the old one's latest backup.
---
- name: Check the new board
  hosts: "{{ covey_names | default([]) or 'gateways' }}"
  become: true
  gather_facts: false
  any_errors_fatal: true
  roles:
    - covey
  tasks:
    - name: Look for a gateway's state on it
      ansible.builtin.stat:
        path: /var/lib/covey/gateway/gateway.db
        get_checksum: false
      register: covey_existing

    - name: Check that nothing would be lost
      ansible.builtin.assert:
        that: covey_objections | length == 0
        fail_msg: "{{ covey_objections | first | default('') }}"
        quiet: true
      vars:
        covey_objections: >-
          {{ [
            (covey_names | length != 1 or 'gateways' not in group_names)
              and 'Name one gateway, as in `covey fleet play restore --name base`',
            covey_existing.stat.exists
              and 'This board already has a gateway; flash it, or uninstall with -e covey_purge=true',
          ] | select | list }}

    - name: Choose the backup
      ansible.builtin.set_fact:
        gateway_backup: "{{ covey_backup | default(covey_found | sort | last | default('')) | expanduser | realpath }}"
      vars:
        covey_found: "{{ query('ansible.builtin.fileglob', covey_fleet ~ '/backups/' ~ inventory_hostname ~ '.*.backup') }}"

    - name: Check that it exists
      ansible.builtin.assert:
        that: gateway_backup is file
        fail_msg: No backup is in {{ covey_fleet }}/backups; name one with -e covey_backup=FILE
        quiet: true

- name: Set it up, and give the other brokers the new CRL
  ansible.builtin.import_playbook: site.yml
  vars:
    covey_hosts: "{{ covey_names | default([]) + ['brokers'] + groups.parent_carts | default([]) }}"
    covey_replace: "{{ covey_names }}"
