# Fetches each gateway's models, last run and alerts to FLEET/backups. No key is among them.
---
- name: See that there is a gateway
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Say why nothing is fetched
      ansible.builtin.debug:
        msg: >-
          The fleet has no gateway, so no board needs a backup: a new peer fetches the model from the others.
          `covey fleet backup` saves the fleet's keys.
      when: not groups.gateways | default([])

- name: Back the gateways up
  hosts: gateways
  become: true
  gather_facts: false
  roles:
    - covey
  tasks:
    - name: Make a private folder on the workstation # noqa: run-once[task]
      ansible.builtin.file:
        path: "{{ covey_fleet }}/backups"
        state: directory
        mode: "0700"
      delegate_to: localhost
      become: false
      run_once: true

    - name: Back up
      when: not ansible_check_mode
      block:
        # Root reads nothing in the service's folder, where a link could lead to another's key.
        - name: Copy the state of the running gateway
          ansible.builtin.shell:
            cmd: >-
              umask 077 && runuser -u covey-gateway -- sh -ec
              'rm -f outgoing; /opt/covey/current/bin/covey gateway backup --dir . outgoing >&2; cat outgoing; rm outgoing'
              >/opt/covey/outgoing.backup
            chdir: /var/lib/covey/gateway
          changed_when: true

        - name: Fetch it
          ansible.builtin.fetch:
            src: /opt/covey/outgoing.backup
            dest: "{{ covey_fleet }}/backups/{{ inventory_hostname }}.{{ now(true, '%Y-%m-%dT%H%M%SZ') }}.backup"
            flat: true
          no_log: true

      always:
        - name: Remove the board's copy
          ansible.builtin.file:
            path: /opt/covey/outgoing.backup
            state: absent
