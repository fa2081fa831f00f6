# Takes members out of the fleet. It never contacts their boards, since those may be lost.
---
- name: Sign and spread a roster without them
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  run_once: true # noqa: run-once[play]
  tasks:
    - name: Check that a name was given
      ansible.builtin.assert:
        that: covey_names | default([]) | length > 0
        fail_msg: Say whom to revoke, as in `covey fleet play revoke --name drone-7`
        quiet: true

    - name: Revoke
      ansible.builtin.command:
        argv: "{{ covey_command + ['revoke', item] + (['--root', covey_root] if covey_root is defined else []) }}"
      environment:
        COVEY_FLEET: "{{ covey_fleet | default(inventory_dir) }}"
      delegate_to: localhost
      vars:
        covey_command: ["{{ ansible_playbook_python }}", -m, covey, fleet]
      # A board's name stands for every member on it.
      loop: "{{ covey_names | map('covey_members_of', covey_fleet | default(inventory_dir), groups.all) | flatten }}"
      register: covey_revocation
      changed_when: true
      # If the broker is out of the workstation's reach, it still gets the CRL over SSH.
      failed_when: covey_revocation.rc != 0 and 'signed, but' not in covey_revocation.stderr

- name: Have the brokers refuse them too
  ansible.builtin.import_playbook: site.yml
  vars:
    covey_hosts: >-
      {{ groups.brokers | default([]) + groups.parent_carts | default([])
         + covey_names | default([]) | map('regex_replace', '^', '!') | list }}

- name: Report
  hosts: all
  gather_facts: false
  any_errors_fatal: true
  run_once: true # noqa: run-once[play]
  tasks:
    - name: Say who has heard, and what else a lost board held
      ansible.builtin.debug:
        msg: "{{ item.stdout_lines + item.stderr_lines }}"
      loop: "{{ covey_revocation.results }}"
      loop_control:
        label: "{{ item.item }}"
      failed_when: item.rc != 0
      when: not ansible_check_mode
