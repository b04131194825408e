//! The OpenAPI document, from the list of endpoints.

use serde_json::{Map, Value, json};

use super::PREFIX;
use super::arguments::{Kind, Parameter};
use super::endpoints::{ENDPOINTS, Endpoint, Shape};

fn schema(parameter: &Parameter) -> Value {
    match parameter.kind {
        Kind::Text => json!({ "type": "string", "minLength": u8::from(parameter.is_required) }),
        Kind::Count(most) => json!({ "type": "integer", "minimum": 0, "maximum": most }),
        Kind::Flag => json!({ "type": "boolean" }),
        Kind::Month => json!({ "type": "string", "examples": ["2026-09"], "minLength": 7, "maxLength": 7 }),
        Kind::Job => json!({ "type": "string", "examples": ["123", "123_4"], "minLength": 1 }),
        Kind::OneOf(words) => json!({ "type": "string", "enum": words }),
    }
}

fn operation(endpoint: &Endpoint) -> Value {
    let in_path = |parameter: &Parameter| endpoint.path.contains(&format!("{{{}}}", parameter.name));
    let (in_url, in_body): (Vec<_>, Vec<_>) = endpoint
        .all_parameters()
        .into_iter()
        .partition(|parameter| endpoint.shape != Shape::Change || in_path(parameter));
    let described = |parameter: &Parameter| {
        let place = if in_path(parameter) { "path" } else { "query" };
        json!({
            "name": parameter.name,
            "in": place,
            "required": parameter.is_required,
            "description": parameter.about,
            "schema": schema(parameter),
        })
    };
    let (rows, text) = (json!({ "$ref": "#/components/schemas/Rows" }), json!({ "schema": { "type": "string" } }));
    let success = match endpoint.shape {
        Shape::Rows => json!({
            "description": "A page of rows",
            "headers": {
                "X-Total-Count": { "description": "The rows of all pages", "schema": { "type": "integer" } },
                "Link": { "description": "The next page, if there is one", "schema": { "type": "string" } },
            },
            "content": { "application/json": { "schema": rows }, "text/csv": text },
        }),
        Shape::Document => {
            let content = json!({ "text/html": text, "text/plain": text, "text/csv": text, "application/pdf": {} });
            json!({ "description": "The file", "content": content })
        }
        Shape::Change => {
            let properties = json!({ "rows": rows, "notes": { "type": "array", "items": { "type": "string" } } });
            let schema = json!({ "type": "object", "required": ["rows", "notes"], "properties": properties });
            json!({ "description": "What was changed", "content": { "application/json": { "schema": schema } } })
        }
    };
    let mut responses = Map::from_iter([("200".to_owned(), success)]);
    responses.extend(
        ["400", "401", "403", "404", "413", "429"]
            .map(|status| (status.to_owned(), json!({ "$ref": "#/components/responses/Refusal" }))),
    );
    let mut operation = json!({
        "operationId": endpoint.path.replace(['/', '-'], "_").replace('{', "by_").replace('}', ""),
        "summary": endpoint.about,
        "tags": [endpoint.path.split('/').next()],
        "parameters": in_url.iter().map(described).collect::<Vec<_>>(),
        "responses": responses,
    });
    if !in_body.is_empty() {
        let property = |parameter: &Parameter| {
            let mut property = schema(parameter);
            property["description"] = parameter.about.into();
            (parameter.name.to_owned(), property)
        };
        let required: Vec<&str> =
            in_body.iter().filter(|parameter| parameter.is_required).map(|parameter| parameter.name).collect();
        let properties = Map::from_iter(in_body.iter().map(property));
        let schema =
            json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
        operation["requestBody"] =
            json!({ "required": !required.is_empty(), "content": { "application/json": { "schema": schema } } });
    }
    operation
}

pub fn document() -> Value {
    let path = |endpoint: &Endpoint| {
        let method = if endpoint.shape == Shape::Change { "post" } else { "get" };
        (format!("{PREFIX}{}", endpoint.path), json!({ method: operation(endpoint) }))
    };
    let properties = json!({ "error": { "type": "string" }, "help": { "type": "string" } });
    let refusal = json!({ "schema": { "type": "object", "required": ["error", "help"], "properties": properties } });
    let cell = json!({ "type": ["string", "number", "boolean", "null"] });
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Coreyear",
            "version": env!("CARGO_PKG_VERSION"),
            "description": env!("CARGO_PKG_DESCRIPTION"),
        },
        "security": [{ "token": [] }],
        "paths": Map::from_iter(ENDPOINTS.iter().map(path)),
        "components": {
            "securitySchemes": {
                "token": { "type": "http", "scheme": "bearer", "description": "From `coreyear tokens create`" },
            },
            "schemas": {
                "Rows": {
                    "type": "array",
                    "description": "An object for each row. Money is a decimal string, times are in the site's zone, \
                        and null is unknown",
                    "items": { "type": "object", "additionalProperties": cell },
                },
            },
            "responses": {
                "Refusal": {
                    "description": "What is wrong, and what to do",
                    "content": { "application/json": refusal },
                },
            },
        },
    })
}
