//! Lays a prompt out as a chat model was trained to see it, by the model's own Jinja template.

use std::fmt::Write;

use minijinja::value::Kwargs;
use minijinja::{Environment, ErrorKind as Fault};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Value, json};
use tensorweft::{Error, ErrorKind, Model, Result};

use crate::tokenizer::named_token;

/// Real templates take some hundred instructions for one turn.
const MOST_INSTRUCTIONS: u64 = 1_000_000;

/// `settings` is the model's tokenizer_config.json.
pub fn template(model: &Model, settings: &Value) -> Result<Option<String>> {
    if let Some(path) = model.side_file("chat_template.jinja")? {
        let text = std::fs::read_to_string(&path).map_err(|cause| {
            crate::console::io_error("read", &path, &cause).with_help("download it again, or leave it out with --raw")
        })?;
        return Ok(Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")));
    }
    let stored = &settings["chat_template"];
    let default = stored.as_array().and_then(|named| named.iter().find(|entry| entry["name"] == "default"));
    Ok(default.map_or(stored, |entry| &entry["template"]).as_str().map(String::from))
}

/// The environment is the one that transformers gives a template.
pub fn render(template: &str, settings: &Value, system: Option<&str>, prompt: &str) -> Result<String> {
    let mut jinja = Environment::new();
    jinja.set_trim_blocks(true);
    jinja.set_lstrip_blocks(true);
    jinja.set_fuel(Some(MOST_INSTRUCTIONS));
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |why: String| {
        Err::<(), _>(minijinja::Error::new(Fault::InvalidOperation, why))
    });
    jinja.add_function("strftime_now", |format: &str| {
        let mut text = String::new();
        write!(text, "{}", chrono::Local::now().format(format)).map(|()| text).map_err(minijinja::Error::from)
    });
    let turns = system.map(|text| ("system", text)).into_iter().chain([("user", prompt)]);
    let messages: Value = turns.map(|(role, content)| json!({"role": role, "content": content})).collect();
    let mut context = json!({"messages": messages, "add_generation_prompt": true, "tools": null, "documents": null});
    for (name, entry) in settings.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token")) {
        named_token(entry).into_iter().for_each(|token| context[name] = token.into());
    }
    jinja.add_filter("tojson", python_json);
    jinja.render_str(&without_generation_tags(template), context).map_err(|cause| {
        Error::new(ErrorKind::InvalidFile, format!("the model's chat template fails: {cause}"))
            .with_help("leave out --system if it allows none, or lay the prompt out yourself and add --raw")
    })
}

/// This tag of transformers' only marks what the assistant says, for training.
fn without_generation_tags(template: &str) -> String {
    let renamed = |part: &str| match part.split("%}").next().map(|tag| tag.trim_matches(['-', '+', ' ', '\t', '\n'])) {
        Some("generation" | "endgeneration") => part.replacen("generation", "with", 1),
        _ => part.to_owned(),
    };
    template.split("{%").map(renamed).collect::<Vec<_>>().join("{%")
}

/// Python's `json.dumps`, which the model saw in training. Jinja's own filter escapes HTML and leaves out spaces.
fn python_json(value: minijinja::Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let (indent, ascii): (Option<usize>, Option<bool>) = (options.get("indent")?, options.get("ensure_ascii")?);
    options.assert_all_used()?;
    let (spaces, mut bytes) = (" ".repeat(indent.unwrap_or(0).min(64)), Vec::new());
    let mut writer =
        serde_json::Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(spaces.as_bytes()));
    value.serialize(&mut writer).map_err(|cause| minijinja::Error::new(Fault::BadSerialization, cause.to_string()))?;
    let text = String::from_utf8_lossy(&bytes);
    // A line break within a string is escaped, so these are all the formatter's.
    let text = if indent.is_some() { text.into_owned() } else { text.replace(",\n", ", ").replace('\n', "") };
    let escaped = |unit: u16| if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
    Ok(if ascii == Some(true) { text.encode_utf16().map(escaped).collect() } else { text })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_has_what_transformers_gives_it() {
        let template = "{{ bos_token }}\n  {% for turn in messages %}\n{% generation %}[{{ turn.role.upper() }}] {{ turn['content'].strip() }}{% endgeneration %}{% endfor %}\
            {% if add_generation_prompt and tools is none %}>{% endif %}";
        let text = render(template, &json!({"bos_token": {"content": "<s>"}}), Some("Be brief."), " {{ 1 < 2 }} ");
        assert_eq!(text.unwrap(), "<s>\n[SYSTEM] Be brief.[USER] {{ 1 < 2 }}>");
    }

    #[test]
    fn json_is_written_as_python_writes_it() {
        let template = "{%generation%}{{ messages | tojson(ensure_ascii=False) }}{%-endgeneration%} {{ 'é' | tojson(ensure_ascii=True) }}";
        assert_eq!(
            render(template, &Value::Null, None, "<é>,\n").unwrap(),
            r#"[{"content": "<é>,\n", "role": "user"}] "\u00e9""#
        );
    }

    #[test]
    fn a_template_that_refuses_or_never_ends_is_an_error() {
        let failure = |template| render(template, &Value::Null, None, "").unwrap_err().to_string();
        assert!(failure("{{ raise_exception('no system role') }}").contains("no system role"));
        assert!(
            failure("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}").contains("fuel")
        );
        assert!(failure("{{ strftime_now('%!') }}").contains("--raw"));
    }
}
