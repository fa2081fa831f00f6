---
- name: Check the inventory
  ansible.builtin.assert:
    that: covey_mistakes | length == 0
    fail_msg: "{{ inventory_hostname }}: {{ covey_mistakes | join('; ') }}"
    quiet: true
  vars:
    covey_mistakes: >-
      {{ [
        inventory_hostname is not match('[a-z0-9][a-z0-9_-]{0,37}$')
          and 'a name is up to 38 lower-case letters, digits and -; put its address in ansible_host',
        covey_region and covey_region not in groups.gateways | default([])
          and 'its region, ' ~ covey_region ~ ', is not one of the gateways',
        covey_privacy_class not in covey_privacy_classes
          and 'its privacy class must be one of ' ~ covey_privacy_classes | join(', '),
        covey_interface and covey_is_cart
          and 'carts capture no packets, so take covey_interface away',
        lookup('ansible.builtin.config', 'INJECT_FACTS_AS_VARS')
          and 'use `covey fleet play` or set ANSIBLE_INJECT_FACT_VARS=false, so that no board can overrule it',
        covey_parent and covey_parent not in covey_broker_hosts
          and 'its parent, ' ~ covey_parent ~ ', is not one of the parent_carts or brokers',
        covey_parent and covey_region and 'a device dials the broker of its region, so take covey_parent away',
        'child_carts' in group_names and covey_services | length > 1
          and 'a child cart only dials out, so it cannot be a parent, broker, gateway or dashboard too',
        covey_is_device and 'peers' not in covey_device_toml and (covey_is_peer_cart or not covey_has_gateway)
          and 'set covey_peer_task to what it learns from its peers'
          ~ ('' if covey_is_peer_cart else ', or list a host under gateways'),
        not (covey_has_gateway or covey_broker_hosts) and 'the inventory needs a host under parent_carts or brokers',
      ] | select | list }}

- name: Describe the board
  ansible.builtin.script: describe-board {{ covey_python | quote }}
  register: covey_description
  become: false
  changed_when: false
  check_mode: false

- name: Check that the board is supported
  ansible.builtin.assert:
    that: covey_objections | length == 0
    fail_msg: >-
      {{ [inventory_hostname, covey_system.model, covey_system.name] | select | join(', ') }},
      is not supported: {{ covey_objections | first | default('') }}
    quiet: true
  vars:
    covey_oldest: { debian: "11", raspbian: "11", ubuntu: "20.04" }
    covey_objections: >-
      {{ [
        covey_system.architecture not in ['arm64', 'amd64', 'aarch64', 'x86_64']
          and 'it runs ' ~ covey_system.architecture ~ ' programs, and Covey needs a 64-bit system',
        (covey_system.distribution not in covey_oldest
          or covey_system.release is version(covey_oldest[covey_system.distribution], '<'))
          and 'Covey needs Raspberry Pi OS or Debian from 11, JetPack from 5, or Ubuntu from 20.04',
        not covey_system.systemd and 'it does not run systemd',
        covey_system.python not in ['3.10', '3.11', '3.12', '3.13']
          and covey_python ~ ' is ' ~ (covey_system.python or 'missing or incomplete')
          ~ '; install Python 3.10 to 3.13 beside it, and set covey_python to that',
        covey_is_broker and covey_system.release == '20.04'
          and 'its Mosquitto is older than 2.0, so choose another board as the broker',
      ] | select | list }}

- name: Read what is installed, and refuse an armed drone
  ansible.builtin.import_tasks: inspect.yml
