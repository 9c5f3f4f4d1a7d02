"""Changes to a good config that spoil it on the CPU, each with words that its remark must have."""

GONE = ...

REFUSED = [
    ({"path": "/data/run.1"}, "has a dot"),
    ({"path": "/data/my dump"}, "has a space"),
    ({"path": "/data/données"}, "path has '\\xe9'"),
    ({"path": "dump"}, "must be absolute"),
    ({"path": ""}, "MS_DIAGNOSTIC_DATA_PATH"),
    ({"path": None}, "is null"),
    ({"net_name": ""}, "net_name is empty"),
    ({"net_name": "ResNet-1.5"}, "net_name has a dot"),
    ({"iteration": 0}, 'Write "all"'),
    ({"iteration": 7}, 'Write "7"'),
    ({"iteration": "0 | 2"}, 'Write "0|2"'),
    ({"iteration": "ALL"}, 'Write "all"'),
    ({"iteration": "0,2"}, "joined by |"),
    ({"iteration": ""}, "iteration is empty"),
    ({"iteration": [1]}, "should be text"),
    ({"dump_mode": 2}, "refuses on CPU and GPU"),
    ({"dump_mode": 3}, "dump_mode should be"),
    ({"dump_mode": "0"}, "dump_mode should be"),
    ({"input_output": True}, "input_output should be"),
    ({"saved_data": "statistic"}, "refuses on CPU"),
    ({"saved_data": "full"}, "refuses on CPU"),
    ({"saved_data": "statistics"}, "'statistic'"),
    ({"kernels": GONE}, "kernels is missing"),
    ({"support_device": GONE}, "support_device is missing"),
    ({"kernels": "Conv2D"}, "kernels should be"),
    ({"dump_mode": 1, "kernels": ["name-regex(*)"]}, "not a regular expression"),
    ({"dump_mode": 1, "kernels": ["name-regex((?i).*conv.*)"]}, "no flags"),
    ({"overflow_number": 2}, "only where op_debug_mode is 3"),
    ({"op_debug_mode": 5}, "op_debug_mode should be"),
    ({"initial_iteration": -1}, "initial_iteration should be"),
    ({"e2e": {"enable": "true"}}, "enable should be"),
]
SILENT = [
    ({"iteration": "5-2"}, '"5-2", which matches nothing'),
    ({"iteration": "0|7-"}, '"7-", which matches nothing'),
    ({"iteration": "0-9", "initial_iteration": 10}, "initial_iteration is 10"),
    ({"save_data": "statistic"}, "Did you mean saved_data?"),
    ({"trans_flag": True}, "belongs in e2e_dump_settings"),
    ({"dump_mode": 1}, "dumps every operator"),
    ({"dump_mode": 1, "kernels": [" "]}, "dumps every operator"),
    ({"kernels": ["Conv2D"]}, "dump_mode is 0"),
    ({"dump_mode": 1, "kernels": [r"name-regex(.*-op\d)"]}, "backslash"),
    ({"dump_mode": 1, "kernels": ["*Conv*"]}, "name-regex("),
    ({"dump_mode": 1, "kernels": ["Conv2D-op0"]}, "taken for a full name"),
    ({"dump_mode": 1, "kernels": ["Default/conv1-Conv2d"]}, "taken for a full name"),
    ({"op_debug_mode": 3}, "on CPU every operator is dumped"),
    ({"op_debug_mode": 3, "input_output": 2}, "both inputs and outputs"),
    ({"op_debug_mode": 4, "iteration": "3"}, "iteration has no effect"),
    ({"op_debug_mode": 3, "dump_mode": 1, "kernels": ["conv"]}, "dump_mode has no effect"),
    ({"statistic_category": ["max"]}, "unless saved_data"),
    ({"e2e": {"sample_mode": 1}}, "no effect on CPU"),
    ({"e2e": {"sample_num": 5}}, "unless sample_mode"),
    ({"e2e": {"stat_calc_mode": "device"}}, "falls back to host"),
]


def document(e2e=None, **changes):
    common = {"dump_mode": 0, "path": "/data/dump", "net_name": "Net", "iteration": "all", "input_output": 0}
    common |= {"kernels": [], "support_device": [0], **changes}
    blocks = {"common_dump_settings": {key: value for key, value in common.items() if value is not GONE}}
    return blocks if e2e is GONE else blocks | {"e2e_dump_settings": {"enable": True, **(e2e or {})}}
