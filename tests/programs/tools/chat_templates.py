"""Chat templates that know tools, each with its own way to write a call."""


def template(call, before="", between="", after=""):
    """A chat template that knows tools, and writes each call as `call`."""
    return (
        "{% if tools %}<tools>{{ tools | map(attribute='function.name') | join(',') }}</tools>{% endif %}"
        "{% for m in messages %}<{{ m.role }}>{% if m.role == 'tool' %}{{ m.name }} {{ m.tool_call_id }} {% endif %}{{ m.content }}"
        f"{{% if m.tool_calls %}}{before}{{% for c in m.tool_calls %}}{{% set f = c.function %}}{call}"
        f"{{% if not loop.last %}}{between}{{% endif %}}{{% endfor %}}{after}{{% endif %}}"
        "</{{ m.role }}>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    )


OBJECT = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
TAGGED = template(f"<call>{OBJECT}</call>", between=" ")
LISTED = template(OBJECT, "[CALLS][", ", ", "]")
BARE = template("{{ raise_exception('One only') if loop.index > 1 }}" + OBJECT)
JOINED = template("[CALL]{{ f.name + '[ARGS]' + f.arguments }}")
